"""Problems on disk and on the Hub: reading a user's files, and building the named sets."""
