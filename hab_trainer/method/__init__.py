"""The mathematics of HAB and the model passes that feed it. Nothing here knows of the Trainer."""
