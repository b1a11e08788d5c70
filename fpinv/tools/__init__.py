"""What users do beside solving."""
