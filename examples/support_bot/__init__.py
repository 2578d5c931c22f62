"""A support bot for many shops, on FastAPI."""
