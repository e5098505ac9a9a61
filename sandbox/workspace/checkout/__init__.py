"""Makes the copy a checkout of the user's repository: its `.git`, and its files as git would give them."""
