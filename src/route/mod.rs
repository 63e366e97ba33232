//! The choice of route.
