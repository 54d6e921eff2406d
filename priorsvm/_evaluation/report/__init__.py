"""The HTML page that explains a comparison to a domain expert."""
