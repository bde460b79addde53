from django.urls import path
from notes import views

urlpatterns = [
    path("", views.index, name="index"),
    path("ask", views.ask, name="ask"),
    path("stream", views.stream, name="stream"),
]
