"""An open project: its wiring, its settings as they change, and the lives of its batches."""
