"""The default URLconf. Other packages' system checks need one."""

urlpatterns = []
