"""Writers and readers in processes of their own, while all around them is made to fail."""
