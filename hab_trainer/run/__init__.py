"""The whole method as one resumable job in one folder."""
