from django.db import models


class Note(models.Model):
    visitor = models.CharField(max_length=64, db_index=True)
    text = models.CharField(max_length=2000)

    def __str__(self):
        return self.text
