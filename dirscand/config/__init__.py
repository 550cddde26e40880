"""Options, configuration files, variables and the state folder."""
