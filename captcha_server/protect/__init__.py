"""Forward authentication: a reverse proxy asks whether each request to a site may go on."""
