"""What users call. It checks input once and joins the layers below."""
