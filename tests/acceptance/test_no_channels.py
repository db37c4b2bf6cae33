"""A Redis user whose ACL has no channels, as a new user's has none since Redis 7."""

from roundsman.doctor.redis_setup import check_redis


def test_work_is_recovered_and_triggers_are_answered_with_a_quiet_log(own_fleet):
    def limited(redis):
        redis.client.execute_command("ACL", "SETUSER", "mute", "on", ">secret", "~*", "resetchannels", "+@all")
        return f"redis://mute:secret@127.0.0.1:{redis.port}/0"

    fleet = own_fleet(redis_url=limited, backend_url=lambda redis: redis.url)
    supervisor = fleet.site.up()
    fleet.node(env={"FLEET_BROKER": fleet.site.redis.url})
    sent = fleet.send("gated_again")
    fleet.noted("started", sent)
    fleet.open("second")

    assert fleet.client.requeue(sent.id)["done"]
    assert fleet.result(sent) == 2
    fleet.ended(sent)
    assert [each.status for each in check_redis(fleet.site.store) if "allchannels" in (each.fix or "")] == ["warning"]
    complaints = [line for line in supervisor.output().splitlines() if " INFO " not in line]
    assert sorted(line.split()[2] for line in complaints if "channels" in line) == ["beat:", "jobs:", "rounds:"]
    assert len(complaints) == 3, complaints
