//! The log, the counters and the summary.
