"""Publish variants and their card on the Hugging Face Hub."""
