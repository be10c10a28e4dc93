"""Running a built plan: arrays, streams, workspace, launching and replay. It knows nothing of nodes."""
