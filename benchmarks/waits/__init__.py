"""Every wait of a user's, each beside a peer or a floor from the same minute."""
