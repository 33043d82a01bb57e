"""The way to the Rust crate: its records, and how a job is run."""
