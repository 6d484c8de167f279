"""The machine's precision and memory, and the replicas that share a job."""
