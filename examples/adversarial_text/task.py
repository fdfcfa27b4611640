"""Adversarial fine-tuning of MiniLM on SST-2 (Socher and others). Needs `pip install transformers`.

    min over w of  mean over sentences of  max over ‖ρ‖ ≤ radius of  loss(w, embeddings + ρ)

Each sentence has its own ρ, so its site finds it and only w travels. The embeddings stay frozen,
or they could grow until no ρ mattered.

--data is a folder with train.tsv and dev.tsv: a header, then a label, a tab and the text.
"""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import DataLoader
from transformers import AutoModel, AutoTokenizer

import tersefed

BASE = "sentence-transformers/all-MiniLM-L6-v2"


class Classifier(nn.Module):
    def __init__(self, radius=0.1, adversarial=True):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(BASE).train()  # it comes with dropout off
        self.encoder.pooler = None
        self.encoder.embeddings.requires_grad_(False)
        self.head = nn.Linear(self.encoder.config.hidden_size, 2)
        self.radius, self.adversarial = radius, adversarial

    def scores(self, words, mask, shift=0):
        embeddings = self.encoder.get_input_embeddings()(words) + shift
        states = self.encoder(inputs_embeds=embeddings, attention_mask=mask).last_hidden_state
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    @torch.enable_grad()
    def attack(self, words, mask, labels, steps):
        """Each sentence's worst ρ, by projected gradient ascent."""
        shift = torch.zeros(*words.shape, self.head.in_features, device=words.device)
        for _ in range(steps):
            loss = cross_entropy(self.scores(words, mask, shift.requires_grad_()), labels)
            ascent = normalize(torch.autograd.grad(loss, shift)[0], dim=(1, 2), eps=1e-30)
            shift = (shift.detach() + 2 * self.radius / steps * ascent).renorm(2, 0, self.radius)
        return shift

    def forward(self, words, mask, labels):
        shift = self.attack(words, mask, labels, steps=1) if self.adversarial else 0
        return cross_entropy(self.scores(words, mask, shift), labels)


def task(site):
    model = Classifier(site.params.get("radius", 0.1), site.params.get("adversarial", True))
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=site.params.get("lr", 2e-4))
    train = DataLoader(batches(site, "train.tsv"), batch_size=None, shuffle=True)
    dev = batches(site, "dev.tsv")
    return tersefed.TorchTask(model, None, train, optimizer, metrics=lambda m: accuracies(m, dev))


def accuracies(model, dev):
    clean, attacked = [], []
    for batch in dev:
        words, mask, labels = (tensor.to(model.encoder.device) for tensor in batch)
        shift = model.attack(words, mask, labels, steps=3)
        clean += (model.scores(words, mask).argmax(1) == labels).tolist()
        attacked += (model.scores(words, mask, shift).argmax(1) == labels).tolist()
    return {
        "clean_accuracy": sum(clean) / len(clean),
        "attacked_accuracy": sum(map(min, clean, attacked)) / len(clean),
    }


def batches(site, name, size=16):
    """This site's lines, batched by length so that little is padding."""
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    lines = (site.data / name).read_text("utf-8").splitlines()[1:][site.index :: site.count]
    rows = sorted((line.split("\t") for line in lines), key=lambda row: len(row[1]))
    made = []
    for start in range(0, len(rows), size):
        labels, texts = zip(*rows[start : start + size], strict=True)
        tokens = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        made.append((tokens.input_ids, tokens.attention_mask, torch.tensor([*map(int, labels)])))
    return made
