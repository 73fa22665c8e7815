"""What is kept on disk: the registry file, drafts and consents."""
