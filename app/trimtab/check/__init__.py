"""`trimtab check`: try the configured model on its device, against stock transformers."""
