"""The einwire server. Run it with `einwire serve`; nothing here is a public interface."""
