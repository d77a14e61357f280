from benchmarks import schedule


def test_a_study_draws_all_its_tokens_in_few_programs_and_under_twice_the_least_time():
    model = schedule.QWEN3_8B
    found = schedule.drive(schedule.Study(model, 300, 0, (64, 0), 8, (512, 0), 512))
    tokens = 300 * 8 * 512
    products, own_slots = 2 * model.weights * tokens / 990e12, 256 * tokens * model.slot_bytes / 3.35e12
    assert found["tokens"] == tokens and found["programs"] <= 16
    assert 1 < found["seconds"] / (products + own_slots) < 2
