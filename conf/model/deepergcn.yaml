name: deepergcn
uses: [aggregator, msg_norm, mlp_layers]  # settings that apply only to the models that list them
