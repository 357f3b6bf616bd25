import torch

import stoker

if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else None
    torch.manual_seed(0)
    points = torch.randn(512, 2)
    dataset = torch.utils.data.TensorDataset(points, (points[:, 0] > 0).long())
    model = torch.nn.Linear(2, 2, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    shuffler = torch.Generator().manual_seed(1)
    loader = stoker.Loader(dataset, batch_size=32, shuffle=True, num_workers=2, generator=shuffler, device=device)
    for epoch in range(3):
        for inputs, labels in loader:  # already on the device
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.save({"epoch": epoch, "model": model.state_dict(), "shuffler": shuffler.get_state()}, "checkpoint.pt")
    print(f"loss {loss.item():.2f}")
# Output: loss 0.…
