"""What the generator process does, and in what order: operators' jobs, tiles, the gate, then audits."""
