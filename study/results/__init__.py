"""Turns a store's runs into a report, or into a study's status."""
