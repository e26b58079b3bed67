"""Tests with the bad habits of generated ones. demo/run runs them, and their app, contained."""

import unittest
from pathlib import Path
from urllib.request import urlopen


class ShopTest(unittest.TestCase):
    def test_health(self) -> None:
        with urlopen("http://localhost:8080/health") as answer:
            self.assertEqual(answer.read(), b"ok")

    def test_checkout(self) -> None:
        with urlopen("http://localhost:8080/checkout", b"") as answer:
            print("The app says:", answer.read().decode())
        self.assertTrue(Path("receipt.txt").exists())
