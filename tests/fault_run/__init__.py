"""Writers and readers in processes of their own, while Redis and the writers are made to fail."""
