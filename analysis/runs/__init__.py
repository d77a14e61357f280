"""The run folder: what its files hold, and how one or several runs are read. Nothing in one is ever run as code."""
