"""Exports of data capture and survey systems, such as REDCap, Castor and Qualtrics."""
