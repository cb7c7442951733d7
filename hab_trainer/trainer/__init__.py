"""The two trainers and their configs."""
