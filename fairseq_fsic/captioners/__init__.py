"""The one `Captioner`. Its kinds are a trained model, a lookup and a tutor (in `tutor/`)."""
