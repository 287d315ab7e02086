"""The `torchrec-io` command. Each subcommand imports what it needs, so that `--help` waits for nothing."""
