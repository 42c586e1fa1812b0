"""TLS, authentication, ACLs, quotas and connection limits."""
