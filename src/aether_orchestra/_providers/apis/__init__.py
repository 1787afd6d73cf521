"""The wire formats: requests to bytes, and streams to turns. No I/O."""
