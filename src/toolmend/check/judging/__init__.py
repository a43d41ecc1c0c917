"""What a reply must meet, what was wrong with it, and the answer for the whole run."""
