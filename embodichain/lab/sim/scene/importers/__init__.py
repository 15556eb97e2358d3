"""Reading robot and mesh files into specs."""
