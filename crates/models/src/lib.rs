//! Model architectures and checkpoint import.
