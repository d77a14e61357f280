"""The built-in rules. `decoding.catalogue` finds each public class of these modules by its name."""
