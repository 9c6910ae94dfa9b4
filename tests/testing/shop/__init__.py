"""The app of the project that test_django_runner.py runs."""
