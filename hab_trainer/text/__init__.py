"""Steps, prompts, protected text and grading. Nothing here imports torch."""
