"""One file per command. All printing and exit codes are here."""
