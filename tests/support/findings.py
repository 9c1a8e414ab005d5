def summary(findings):
    """Each finding's check, and the comment on the line of each of its sides."""
    return {
        (finding.check, *sorted(site.chain[0].text.partition("# ")[2] for site in finding.sites if site.chain))
        for finding in findings
    }
