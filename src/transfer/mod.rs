//! Moving bytes between memories.
