"""Figures for the report and for papers. Each is a matplotlib `Figure`, made without pyplot."""
