"""Pictures of one everyday object in front of another, which the server makes itself."""
