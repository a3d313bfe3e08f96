# A small lm-eval task that needs no download. It shows that the gate works, and is no measure of a model.
task: capitals
custom_dataset: !function capitals.load
test_split: test
output_type: generate_until
doc_to_text: "Country: France\nCapital: Paris\n\nCountry: {{country}}\nCapital:"
doc_to_target: "{{capital}}"
generation_kwargs:
  until: ["\n"]
  max_gen_toks: 6
filter_list:
  - name: trimmed
    filter:
      - function: remove_whitespace
      - function: take_first
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
