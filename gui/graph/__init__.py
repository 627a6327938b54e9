"""The Graph workspace: a picture of the model that can be explored, coloured and saved."""
