"""The app of the project that test_project.py runs."""
