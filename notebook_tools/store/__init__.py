"""What is kept on disk: the registry file, drafts, consents, tokens, traces and installed packages."""
