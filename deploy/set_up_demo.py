"""An operator's first steps for docker-compose.yml: data and a token for each site, then jobs.

Usage: python set_up_demo.py STATE INBOXES. It does only what is not done yet, so it is safe to
repeat: a site that was revoked stays out, and no job runs twice.
"""

import sys
from pathlib import Path

from tersefed import Client
from tersefed.demo import CLINICS, demo_jobs, demo_sites
from tersefed_core.files import replacing
from tersefed_core.job import Job

SITES = list(CLINICS)


def deal_data(inboxes: Path) -> None:
    files = {name: inboxes / name / "patients.csv" for name in SITES}
    if all(path.exists() for path in files.values()):
        return
    with demo_sites() as sites:
        for site in sites:
            assert site.data
            with replacing(files[site.name]) as scratch:
                scratch.write_bytes(site.data.read_bytes())


def invite(client: Client, inboxes: Path) -> None:
    status = client.status()
    states = {caller["name"]: caller["state"] for caller in status["sites"] + status["users"]}
    for name, role in (dict.fromkeys(SITES, "site") | {"dashboard": "viewer"}).items():
        token = inboxes / name / "token"
        if name not in states or (states[name] == "invited" and not token.exists()):
            token.unlink(missing_ok=True)
            with replacing(token) as scratch:
                scratch.write_text(client.invite(name, role))
            print(f"Invited {name}.")


def submit_jobs(client: Client) -> None:
    submitted = {run["name"] for run in client.status()["runs"]}
    for job in demo_jobs():
        if job.name not in submitted:
            run = client.submit(Job.load(job, [f"sites.names={SITES}"]))
            print(f"Submitted {job.name} as run {run}.")


if __name__ == "__main__":
    state, inboxes = map(Path, sys.argv[1:])
    deal_data(inboxes)
    with Client(state) as client:
        invite(client, inboxes)
        submit_jobs(client)
